"""The command and the app, and the views and forms that they share with the notebook."""
