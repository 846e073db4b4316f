from vmt.base.console import import_plugins

import_plugins()  # in every process, before any looks for a device
