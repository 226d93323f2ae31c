"""`finishd serve`: the page, the API and NVRx's attribution service. It only reads."""
