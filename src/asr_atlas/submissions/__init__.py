"""Models that users submit to a leaderboard: their queue, their validation and their evaluation."""
