"""Final answers: finding them and grading them."""
