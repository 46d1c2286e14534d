"""The tabs of the leaderboard. Each module has a function that adds its tab to the page."""
