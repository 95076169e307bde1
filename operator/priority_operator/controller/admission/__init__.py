"""The webhooks, and the rules that the API server enforces for us."""
