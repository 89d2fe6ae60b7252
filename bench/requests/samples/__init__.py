"""Read the user's samples and labels: tensors, tables, texts, images and audio."""
