"""Reads a queue file into a `SharingConfig`. Start with `load`, which recognises the format and calls its reader.

- `toml_*` read Clew's own format.
- `capacity_*` translate Hadoop's capacity-scheduler.xml, and `fair_*` its fair-scheduler.xml.
- `xml_settings`, `hadoop_values` and `hadoop_acls` hold what those two formats share.

Hadoop has settings that Clew lacks or treats differently. None is dropped silently: each gets a note, with its line and
the reason, in `QueueFile.ignored`.
"""
