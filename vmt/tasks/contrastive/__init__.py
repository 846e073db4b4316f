"""Matching pictures with their captions, as CLIP and SigLIP do."""
