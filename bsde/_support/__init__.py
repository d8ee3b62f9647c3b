"""Infrastructure that `bsde` and `hjb` share."""
