"""The open-vocabulary detector, OWL-ViT or OWLv2: a frozen tower, its two heads, and a text model for names."""
