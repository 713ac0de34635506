"""What the runner of any batch scheduler needs: tokens, the wrapper script and polling."""
