"""Languages and normalizers. Imports are relative, because the published metrics bundle a copy."""
