"""The lectures' experiments, in the order of the page. docs/lectures.md tells how to add one."""

from mlpkit.reproduce import Experiment

EXPERIMENTS = (
    Experiment("logic-gates", "Logic gates as single threshold units", seconds=1),
    Experiment("xor", "XOR needs a hidden layer", seconds=2),
    Experiment("decision-tree", "Decision trees and truth tables as networks", seconds=2),
    Experiment("circle", "Regions made of straight cuts", seconds=1.5),
    Experiment("approximation", "Width, fit and generalisation", seconds=1),
    Experiment("gradient-descent", "Gradient descent and its rate", seconds=0.5),
    Experiment("backprop", "Backpropagation, step by step", seconds=0.5),
    Experiment("batch-online", "Batch learning, online learning and a stream", seconds=4),
    Experiment("local-minima", "Getting stuck on XOR", seconds=3),
    Experiment("encoder", "An encoder invents a code", seconds=1.5),
    Experiment("overfitting", "Overfitting, and when to stop", seconds=6),
    Experiment("vowels", "Decision surfaces for ten vowels", seconds=1.5, data=("vowels",)),
    Experiment("rbf", "What an RBF network learns", seconds=0.5),
    Experiment("face-pose", "Which way is a face turned?", seconds=2, data=("faces",)),
    Experiment("digits", "Handwritten digits, and a pad to draw on", seconds=1),
    Experiment("nettalk", "NETtalk learns to read aloud", seconds=20, data=("nettalk",)),
    Experiment("weather", "Tomorrow's weather, and how much data it takes", seconds=35, data=("weather",)),
    Experiment("series", "Continuing a time series", seconds=10, data=("series",)),
    Experiment("troubleshooting", "When a network will not learn", seconds=35),
    Experiment("virtual-examples", "Examples that the network labels itself", seconds=18),
    Experiment("co-learning", "Two networks teach each other", seconds=16),
    Experiment("evolution", "Weights found by evolution", seconds=65, data=("vowels",)),
    Experiment("face-detection", "Finding faces in photographs", seconds=500, data=("face-detection",)),
)
