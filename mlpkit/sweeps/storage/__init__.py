"""The run folder, and the files from which a run goes on. docs/resume.md describes them."""
