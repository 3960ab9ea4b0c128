"""`kr.save` and `kr.load`. The engine does the tables and the files; this does the rest."""
