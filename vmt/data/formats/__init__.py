"""Recognising a data set. A format reads only what it positively recognises, and a choice is made from all the rows.

Where several readings fit, the message names them and the flag that settles it. `recognise.py` lists the formats.
"""
