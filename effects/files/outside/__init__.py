"""Files outside the workspace: each is stored just before a run first changes it, and joins the action's changeset."""
