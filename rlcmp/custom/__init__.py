"""Users' own tasks, methods and models: checking and fingerprinting them."""
