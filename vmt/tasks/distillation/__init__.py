"""Teaching a student the answers of a teacher for pictures."""
