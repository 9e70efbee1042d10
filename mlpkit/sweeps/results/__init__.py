"""What a run shows of its records: tables, the chosen model, the report and the terminal."""
