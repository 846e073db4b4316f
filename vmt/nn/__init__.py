"""The Transformer core. Numbers are arguments, behaviours are modules, and no family is named here."""
