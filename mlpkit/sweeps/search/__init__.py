"""Draw settings in rounds, and drop poor ones early. docs/search.md describes it."""
