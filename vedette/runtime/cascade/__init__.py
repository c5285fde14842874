"""The tiers, and the rule that turns their scores into decisions."""
