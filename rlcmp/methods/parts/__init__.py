"""What methods are made of: criteria, exploration, losses and updates."""
