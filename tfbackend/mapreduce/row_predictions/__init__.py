"""Predictions for a table's rows, through the preprocessing that training used."""

from tfbackend.mapreduce.row_predictions.predictor import RowPredictor as RowPredictor
