"""Publishing datasets, metrics, models, results and the leaderboard to the Hugging Face Hub."""
