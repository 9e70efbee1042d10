"""Users' tables: reading them, understanding their columns and encoding them. See docs/tables.md.

`reading.read_table` and `encoding.TableEncoding` are the ways in. Nothing here imports torch until a tensor
is asked for, and a model of another task loads without pandas or Arrow.
"""
