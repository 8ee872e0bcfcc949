"""Writing a reference's autograd graph out as a submission. All of it runs inside a sandbox."""
