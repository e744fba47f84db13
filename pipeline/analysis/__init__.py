"""Look inside a trained SAD-SP: the paper's Figs. 3 to 6 and Tables 5 to 7, and tests of its two claims."""
