"""What a table holds, from one pass in bounded memory."""
