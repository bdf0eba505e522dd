"""A slow, plain version of the TD learners, one sample at a time in NumPy. It shares no code.

It is written for episodic tasks. The tests of probe tasks cover the continuing ones.
"""

import numpy as np


class PlainTD:
    def __init__(self, method, task, params, reference):
        self.reference, self.clocks = reference, np.zeros((method.rollout, method.workers))
        self.method, self.space = method, task.observations
        self.weights = weights_of(params)
        self.target = [x.copy() for x in self.weights]
        self.squares = [np.zeros_like(x) for x in self.weights]
        self.traces = [[np.zeros_like(x) for x in self.weights] for _ in range(method.workers)]
        self.gain, self.updates = 0.0, 0
        self.is_table, self.objective = method.architecture.model == "table", method.objective

    def row(self, observation):
        digits = [levels.index(x) for levels, x in zip(self.space.levels, observation, strict=True)]
        return np.ravel_multi_index(digits, [len(levels) for levels in self.space.levels])

    def layers(self, weights, observation):
        outputs = [(observation - self.space.low) / (self.space.high - self.space.low)]
        for place in range(0, len(weights), 2):
            total = outputs[-1] @ weights[place] + weights[place + 1]
            outputs.append(total if place + 2 == len(weights) else np.maximum(total, 0))
        return outputs

    def values(self, weights, observation):
        if self.is_table:
            return weights[0][self.row(observation)]
        return self.layers(weights, observation)[-1]

    def gradient(self, observation, action):
        gradients = [np.zeros_like(x) for x in self.weights]
        if self.is_table:
            gradients[0][self.row(observation), action] = 1
            return gradients
        outputs = self.layers(self.weights, observation)
        signal = np.eye(len(outputs[-1]))[action]
        for layer in reversed(range(len(outputs) - 1)):
            gradients[2 * layer : 2 * layer + 2] = np.outer(outputs[layer], signal), signal
            signal = self.weights[2 * layer] @ signal * (outputs[layer] > 0)
        return gradients

    def learn(self, seen, progress):
        method = self.method
        rate = method.step_size.learning_rate * (1 - progress)
        if self.objective.criterion == "rvi":
            self.gain = np.mean(
                [self.values(self.target, x).max() for x in np.array(self.reference.value)]
            )
        errors, ascents, hits, targets = np.zeros(seen.action.shape), [], 0, []
        for w in range(method.workers):
            ascent = [np.zeros_like(x) for x in self.weights]
            for t in range(method.rollout):
                observation, action = seen.observation.value[t, w], seen.action[t, w]
                values = self.values(self.weights, observation)
                target, discount = self.one_step_target(seen, t, w)
                errors[t, w] = target - values[action]
                targets.append((observation, action, target))
                keep = method.needs_next_action or values[action] == values.max()
                gradient = self.gradient(observation, action)
                trace = [keep * e + g for e, g in zip(self.traces[w], gradient, strict=True)]
                ascent = [a + errors[t, w] * e for a, e in zip(ascent, trace, strict=True)]
                hits += np.minimum(trace[0], 1)
                decay = 0 if seen.ended[t, w] else discount * (method.lambda_ or 0)
                self.traces[w] = [decay * e for e in trace]
            ascents.append(ascent)
        if self.is_table:
            self.update_table(rate, targets, sum(x[0] for x in ascents), hits)
        elif method.updates == "sequential":
            for ascent in ascents:
                self.rmsprop(rate, [x / method.rollout for x in ascent])
        else:
            self.rmsprop(rate, [sum(x) / errors.size for x in zip(*ascents, strict=True)])
        self.update_gain(errors, self.clocks)
        self.updates += 1
        if self.updates % max(method.target_period // errors.size, 1) == 0:
            self.target = [x.copy() for x in self.weights]

    def one_step_target(self, seen, t, w):
        reward, duration = seen.reward[t, w], seen.duration[t, w]
        gamma, criterion = self.objective.gamma, self.objective.criterion
        if criterion in ("average", "rvi"):
            self.clocks[t, w], discount = seen.ended[t, w], 1 - seen.ended[t, w]
        else:
            discount = 0 if seen.terminated[t, w] else gamma**duration
            self.clocks[t, w] = (1 - discount) / (1 - gamma) if criterion == "centered" else 0
        reward = reward - self.gain * self.clocks[t, w]
        ahead = self.values(self.target, seen.next_observation.value[t, w])
        following = ahead[seen.next_action[t, w]] if self.method.needs_next_action else ahead.max()
        return reward + discount * following, discount

    def update_table(self, rate, targets, credit, hits):
        table = self.weights[0]
        if self.method.lambda_ is not None:
            hits = np.maximum(hits, 1)
            table += (1 - (1 - rate) ** hits) / hits * credit
            return
        cells = [(self.row(observation), action) for observation, action, _ in targets]
        for cell, (*_, target) in zip(cells, targets, strict=True):
            if self.method.updates == "averaged":
                target = np.mean([x[2] for c, x in zip(cells, targets, strict=True) if c == cell])
            table[cell] += rate * (target - table[cell])

    def rmsprop(self, rate, ascent):
        scale = min(1, 40 / np.sqrt(sum((x**2).sum() for x in ascent)))
        for weight, square, direction in zip(self.weights, self.squares, ascent, strict=True):
            square[...] = 0.99 * square + 0.01 * (scale * direction) ** 2
            weight += rate * scale * direction / np.sqrt(square + 0.1)

    def update_gain(self, errors, clocks):
        if self.objective.criterion not in ("average", "centered"):
            return
        if self.method.updates == "averaged":
            self.gain += self.objective.beta * errors.mean()
            return
        acted_with = self.gain
        for w in range(self.method.workers):
            fresh = errors[:, w] + (acted_with - self.gain) * clocks[:, w]
            self.gain += self.objective.beta * fresh.mean()


def weights_of(params):
    """A table's values, or each layer's kernel and bias, as float64."""
    tree = params["params"]
    if "values" in tree:
        return [np.array(tree["values"], float)]
    return [np.array(tree[name][x], float) for name in sorted(tree) for x in ("kernel", "bias")]
