"""Pictures: decoding, the image cache, test transforms and batched augmentation."""
