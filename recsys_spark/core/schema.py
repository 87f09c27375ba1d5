"""Every column name, and the columns of each published table."""

USER_ID = "user_id"
ITEM_ID = "item_id"
RATING = "rating"
COUNT = "count"
TIMESTAMP = "timestamp"
TITLE = "title"
GENRES = "genres"
YEAR = "year"
EVENT = "event"
ORDER_ID = "order_id"
PRICE = "price"

# The prepared dataset. A user's row holds parallel lists, with an entry for each event.
USER_IDX = "user_idx"
ITEM_IDX = "item_idx"
SLICE = "slice"
ITEMS = "items"
VALUES = "values"
TIMES = "times"
SLICES = "slices"
KINDS = "kinds"  # see core/events.py; absent if every event is of the goal's kind
ORDERS = "orders"  # a hash of each event's order ID; absent if the input has none
PRICES = "prices"  # absent if the input has none
PAIRS = "pairs"  # the user's number of distinct items
ACTIVITY = "activity"  # the user's number of events plus DRAW, so that no two users tie
DRAW = "draw"  # a seeded number in [0, 1) for sampling users
NEWEST_SLICE = "newest_slice"
EVALUABLE = "evaluable"
INPUT_EVENTS = "input_events"  # the user's events in the input, before copies are merged
DISTINCT_EVENTS = "distinct_events"  # the same, with exact copies counted once
IN_CATALOGUE = "_in_catalogue"  # among the catalogue's own columns, hence the underscore
EXCLUDED = "excluded"
PROBLEM = "problem"
SOURCE_FILE = "file"
FIELDS = "fields"
EVENTS = "events"  # while staged: see ingest/packing.py
TALLY = "tally"  # the same
ATTRIBUTE = "attribute_"  # the prefix of a user's attributes; see dataset/attributes.py
SERVED_BY = "served_by"  # the model whose list a user gets; null for an arm with no list
TIRED = "tired"  # a user's items that give way under `rules.fatigue`
GIVEN = "given"  # a user's list from a file, in an experiment

MODEL = "model"
RANK = "rank"
SCORE = "score"
SOURCE = "source"
BECAUSE = "because_item_id"
SIMILAR = "similar_item_id"
BAYESIAN_AVERAGE = "bayesian_average"
RATING_COUNT = "rating_count"
PREDICTION = "prediction"
RUN_ID = "run_id"
GENERATED_AT = "generated_at"
REBUY = "rebuy"
LAST_BOUGHT_AT = "last_bought_at"
OTHER = "other_item_id"
GROUP_BY = "group_by"
GROUP = "group"
ARM = "arm"
ENROLLED_AT = "enrolled_at"

TABLES = {
    "recommendations": (
        *(USER_ID, RANK, ITEM_ID, SCORE, SOURCE, BECAUSE, TITLE, GENRES),
        *(RUN_ID, GENERATED_AT, REBUY, ARM),
    ),
    "model_recommendations": (MODEL, USER_ID, RANK, ITEM_ID, SCORE, SOURCE, RUN_ID),
    "similar_items": (ITEM_ID, RANK, SIMILAR, SCORE, SOURCE, RUN_ID),
    "popular_items": (RANK, ITEM_ID, BAYESIAN_AVERAGE, RATING_COUNT, TITLE, GENRES, RUN_ID),
    "metrics": (MODEL, "split", "metric", "k", "value", "low", "high", RUN_ID),
    "buy_again": (USER_ID, RANK, ITEM_ID, SCORE, LAST_BOUGHT_AT, TITLE, RUN_ID),
    "bought_together": (ITEM_ID, RANK, OTHER, SCORE, ORDERS, RUN_ID),
    "trending_items": (GROUP_BY, GROUP, RANK, ITEM_ID, SCORE, TITLE, RUN_ID),
    # These two are published only during an experiment.
    "arms": (USER_ID, ARM, ENROLLED_AT, RUN_ID),
    "arm_results": (
        *("experiment", ARM, "users", "metric", "value", "low", "high"),
        *("difference", "difference_low", "difference_high", RUN_ID),
    ),
}
# In each table of lists, the column of the listed item.
LISTED = dict.fromkeys(
    ("recommendations", "model_recommendations", "popular_items", "buy_again", "trending_items"), ITEM_ID
) | {"similar_items": SIMILAR, "bought_together": OTHER}
