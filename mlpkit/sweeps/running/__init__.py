"""Train one job's plan, and score its trials."""
