"""Hand jobs to Hydra's launchers, on this machine or on others."""
