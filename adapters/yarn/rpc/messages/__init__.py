"""The messages of Hadoop's protocols, with only the fields that Clew reads or writes.

A test compares each name, number, type and default with the descriptors in Hadoop's jars.
"""
