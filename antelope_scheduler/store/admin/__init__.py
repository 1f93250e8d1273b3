"""What only the operator's tools, in `admin/`, read and write."""
