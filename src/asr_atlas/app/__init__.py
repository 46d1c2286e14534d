"""The Gradio pages: the leaderboard, and the review of a corpus."""
