"""What two models or more share: their base class, recurrence, pretrained encoder, training and export."""
