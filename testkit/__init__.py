"""What users test their own actors and adapters with."""
