"""Reading users' tables and transcript files, and formatting tables for output."""
