"""Job types that both releases run side by side in test_rolling_upgrade.py."""
