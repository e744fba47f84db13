"""The web side of the labelling app. Its page is the plain HTML, CSS and ES modules in static/."""
