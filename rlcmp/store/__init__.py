"""What an experiment keeps on disk, and the migrations of earlier formats."""
