"""What a round's plan proves about its privacy, and the epsilon that follows."""
