"""The tuned numbers of the fit. docs/benchmarks.md gives the measured gain of each heuristic.

`choice.py` and `refinement/` keep their statistical thresholds beside the tests that use them, and `schedule.py` keeps
its cost model. Losses are in nats.
"""

# The data of one relation.
HELD_OUT_SHARE = 0.25  # validation facts per fitted fact
MAX_HELD_OUT = 400
HELD_BACK_SHARE = 0.15  # of the training facts, if the relation has no validation facts
MIN_HELD_BACK = 5  # with fewer, nothing is held back
DROPOUT_GRAPHS = 2  # a small graph's queries are also asked on this many copies with edge dropout
DROPOUT = 0.15

# A large sample supports a finer fit. STEPS grows with the square root of its size, in multiples of this many queries
# and up to a limit, and TEACHER_SHARE falls likewise.
SMALL_SAMPLE, MAX_SAMPLE_MULTIPLE = 800, 5

# Rules with constants.
CONSTANT_RIDGE = 30
MAX_REGRESSION_ROWS, MAX_REGRESSION_COLUMNS = 20_000, 2048  # these bound the time and memory of one relation
MIN_JOINT_COUNT = 2  # entities that have both a feature and the answer
CANDIDATES_PER_ANSWER, MAX_RULES_PER_ANSWER = 128, 32
MIN_IMPORTANCE = 0.4  # |weight| × √(the feature's sum of squares + the ridge penalty)
USUAL_MIXTURE, MIXTURE_RIDGES = (0.9, 3.0), (20, 0.5)  # the prior on the factors of the teacher and of these rules
BLENDED_QUERIES = 1000  # per end
NOISE_OF_CONSTANTS = 3.0  # the summed loss that they must save, and that they may lose on the held-out queries

# Candidates.
TRACED_SHARE, TRACED_RANGE = 0.25, (40, 500)  # of the queries for each end; the teacher's paths are sampled for these
MIN_EVIDENCE = 0.05  # a teacher's rule that contributes less to a score gets no vote
EXCEPTION_BODIES = 40
MIN_BODIES, MAX_BODIES = 128, 1024
MASSES_PER_QUERY = 1200  # nonzero masses; this limits the bodies in a dense graph, where each costs more
PRIOR_FEATURES = 15  # per end. With the term for X = Y, they fill two SIMD registers

# The objective. The teacher's soft targets carry more information than one-hot targets, and so reduce overfitting.
TEACHER_SHARE = 0.6  # of the target; the rest is the true answer
GAIN_RIDGE, FAMILY_RIDGE, PRIOR_RIDGE = 0.08, 0.6, 0.3  # L2 penalties on the loss summed over all queries

# Which sign a body may have.
MIN_SUPPORT = 3  # facts, for a rule
MIN_EXCLUDED = 2  # for an exception: the negative samples that it reaches, in units of one query's samples
EXCEPTION_RATIO = 0.15  # an exception reaches answers at most this many times as often as negative samples
# In a dense graph a body reaches most pairs, so only the size of its mass can mark wrong answers.
DENSE_SHARE = 0.15  # of all pairs
DENSE_EXCEPTION_RATIO = 0.95  # its mean log mass at the answers, relative to that at a random entity

# Complexity penalties. A rule's saliency is divided by their product, so the simpler of two equal rules is kept.
STEP_PENALTY = 1.15
TEST_PENALTY = 1.3
NO_PATH_PENALTY = 2  # for a rule with neither a path nor a constant, which applies to a large share of all pairs
EDGES_PER_PENALTY = 50_000  # a body that visits this many edges per query must be twice as useful as a cheap one

# Wildcard steps read badly, and take credit from named rules. So a relation has them only if they lower its loss.
MIN_WILDCARD_GAIN = 0.045  # per query
MIN_QUERIES_TO_REPLACE = 200  # with fewer, named rules fit the sample as well, but generalise far worse
WILDCARD_PENALTY = 3

# Optimisation. Masses are divided by their typical size, so one range of log gains serves all rules.
STEPS = 50  # of Adam, after each change to the set of rules
GAIN_RATE, FAMILY_RATE, PRIOR_RATE = 0.375, 0.1, 0.075
MIN_BATCH_SIZE, BATCHES_PER_EPOCH = 96, 16
INITIAL_LOG_GAIN = -2.0
MEAN_LOG_GAIN = -1.0  # the centre of the ridge penalty
LOG_GAIN_RANGE = (-12.0, 8.0)
WEIGHT_RANGE = (0.02, 20.0)  # of the magnitude of a family's weight
EXCEPTION_FAMILIES = 2

# Pruning and growing.
INITIAL_RULES = 112
EXCHANGES = 2  # rounds of growing and pruning for a list that is shorter than usual
SIZE_RATIO = 0.7  # between successive sizes of the size path
DAMPING = 0.02  # of the Hessian's diagonal, since the other rules never fully compensate for a pruned one
MAX_PRIOR_TERMS = 6  # per end
MIN_PRIOR_SALIENCY = 0.02

# Borrowing strength.
TEMPLATE_RELATIONS, TEMPLATE_FACTS = 100, (500, 1500)  # the sample that the templates are fitted to
MAX_TEMPLATES, TEMPLATE_PENALTY = 5, 25  # a template must lower the summed loss by far more than chance could
MAX_BORROWER_FACTS = 100
RARE_FACTS = 10  # a relation with fewer and with no rule borrows every template, since its facts cannot rule one out


def sample_factor(query_count: int) -> float:
    """Return the factor by which a sample of this many queries is fitted more finely than a small one."""
    return min(max(query_count / SMALL_SAMPLE, 1), MAX_SAMPLE_MULTIPLE) ** 0.5
