"""The rules of undo, rollback and redo: which actions they select, and in what order."""
