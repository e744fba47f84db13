"""What a model gets right and wrong, in plain words and as a page on which its tags are corrected."""
