"""From trials to their tasks and networks, and from those to populations and the plans of jobs."""
