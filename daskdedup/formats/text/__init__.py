"""Tables written as text: JSON Lines, CSV, TSV and plain lines."""
