"""A module a contender. `race.Contender` says what each provides."""
