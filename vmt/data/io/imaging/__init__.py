"""The parts of `vmt.data.io.images`: a module for each file format, and those that bring pixels to 8-bit sRGB."""
