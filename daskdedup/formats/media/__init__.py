"""Images and video clips as items, in a folder, in tars or in a table's column."""
