"""From images to frozen feature maps, and from maps to the patches of boxes."""
