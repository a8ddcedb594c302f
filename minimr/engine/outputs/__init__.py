"""Writers for each output format. part_writer.py selects one."""
